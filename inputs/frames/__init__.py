"""Tables whose columns have types: frames of pandas, Arrow and polars, and Parquet."""
