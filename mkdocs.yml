site_name: fusile
theme: readthedocs

nav:
  - index.md
  - Arrays:
      - laziness-and-jit.md
      - numpy-code.md
      - numpy-differences.md
      - linear-algebra.md
      - accuracy.md
  - Learning:
      - gradients.md
      - training.md
  - Models:
      - onnx.md
      - onnx-operators.md
      - command-line.md
      - graphs.md
      - scaling-out.md
  - Inside:
      - extending.md
      - performance.md
      - reliability.md
      - architecture.md
  - Reference:
      - fusile: reference/fusile.md
      - fusile.linalg: reference/linalg.md
      - fusile.fft: reference/fft.md
      - fusile.random: reference/random.md
      - fusile.nn: reference/nn.md
      - fusile.optim: reference/optim.md
      - fusile.onnx: reference/onnx.md
      - fusile.distributed: reference/distributed.md
      - fusile.extend: reference/extend.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/docstrings.py]
            filters: public
            merge_init_into_class: true
            members_order: alphabetical
            show_bases: false
            show_root_toc_entry: false
            show_source: false
