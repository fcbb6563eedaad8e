site_name: trollfn
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - index.md
  - Guides:
      - recipes.md
      - finance.md
      - migrating.md
      - irregular.md
      - cross.md
      - several.md
      - own.md
      - scan.md
      - fuse.md
      - streams.md
      - arrays.md
      - transforms.md
      - deployment.md
      - examples/README.md
  - Reference:
      - semantics.md
      - reference.md
      - reference_numpy.md
      - backends.md
      - accuracy.md
      - benchmarks.md
      - benchmarks_cpu.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [scripts/site_docstrings.py]
            filters: ["!^_", "!^launch_key$"]
            heading_level: 2
            separate_signature: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
