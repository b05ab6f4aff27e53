"""Reading CSV files, workbooks and DataFrames as tables of text, and writing CSV files."""
