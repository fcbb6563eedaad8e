"""Every statistic's formulas, each written once, in torch code. `registry` lists them, and no backend knows them."""
