"""Terminal output, one module per kind of result. Commands import these modules lazily, since they load polars."""
