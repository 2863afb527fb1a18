"""Problems whose network is known."""
