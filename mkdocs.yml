site_name: xlnet-ernie
site_dir: build/site
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/hooks.py]
exclude_docs: "*.py\n__pycache__"
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            members: false
            merge_init_into_class: true
            separate_signature: true
nav:
  - index.md
  - 中文: index.zh.md
  - Tutorials:
      - tutorials/tickets.md
      - tutorials/search.md
      - tutorials/from-scratch.md
      - tutorials/production.md
      - tutorials/tickets.zh.md
      - tutorials/from-scratch.zh.md
  - Training: [finetuning.md, tasks.md, file-formats.md, predicting.md, distilling.md, adding.md, pretraining.md, writing-a-task.md, models.md, distributed.md]
  - Serving: [export.md, serving.md, serving-api.md]
  - Reference: [commands.md, api.md, results.md, contributing.md, changelog.md]
