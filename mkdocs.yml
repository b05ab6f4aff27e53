site_name: napari-confgrade
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site

validation:
  omitted_files: warn
  anchors: warn

exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/reference/commands.py]
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_", "!^(of|read)$"]
            group_by_category: false
            inherited_members: [grades, grade, runner_up, confidence, flag, unfamiliar, reasons,
                                range, probabilities, risks, measures, vectors, code, setting]
            show_root_heading: true
            show_root_full_path: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_source: false

nav:
  - index.md
  - Tutorial: tutorial.md
  - How to:
      - reviewing.md
      - grading.md
      - training.md
      - evaluating.md
      - paper.md
      - my-lab.md
      - importing.md
      - exports.md
  - method.md
  - figures.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - slides.md
      - tables.md
      - formats.md
  - contributing.md
