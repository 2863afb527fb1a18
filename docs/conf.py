from causal_sc import __version__

project = "causal_sc"
author = "the causal_sc developers"
copyright = author
release = __version__

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
html_theme = "furo"

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the stored outputs include public data sets, which a build does not have

autodoc_default_options = {"members": True}
autodoc_typehints = "none"
napoleon_custom_sections = ["Returns"]  # prose and a list of slots, not a type
