site_name: trollfn
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - index.md
  - recipes.md
  - semantics.md
  - migrating.md
  - cross.md
  - several.md
  - own.md
  - scan.md
  - fuse.md
  - irregular.md
  - streams.md
  - arrays.md
  - transforms.md
  - accuracy.md
  - benchmarks.md
  - benchmarks_cpu.md
  - examples/README.md
  - reference.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [unpack_typeddict]
            separate_signature: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
