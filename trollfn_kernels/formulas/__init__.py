"""States, and the formulas that turn them into statistics and gradients. Nothing here touches memory."""
