"""Any spreadsheet as rows with named columns, and writing one."""
