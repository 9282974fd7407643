site_name: needstream
use_directory_urls: true
validation:
  links:
    not_found: info # the manual also links to model cards outside docs/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            merge_init_into_class: true
