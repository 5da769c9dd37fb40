site_name: gramfold
strict: true
use_directory_urls: false # so that the site can be read from a disk
theme:
  name: readthedocs
  highlightjs: false # it would come from another host
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
extra_css: [docs/site.css]
hooks: [docs/build_site.py]

nav:
  - README.md
  - Guides:
      - docs/guides/evidence.md
      - docs/guides/pretrained.md
      - docs/guides/comparing.md
      - docs/guides/documents.md
      - docs/guides/search.md
  - Reference:
      - docs/usage.md
      - docs/api.md
      - docs/input.md
      - docs/recipes.md
      - docs/updating.md
      - docs/tagging.md
      - docs/notebooks.md
      - docs/clusters.md
      - docs/formats.md
  - Methods and figures:
      - docs/method.md
      - docs/words.md
      - docs/reproduction.md
      - docs/focality.md
      - docs/comparing-method.md
      - docs/benchmarks.md
  - The project:
      - CHANGELOG.md
      - docs/code.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/build_site.py]
            filters: public
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_source: false
            show_root_heading: true
