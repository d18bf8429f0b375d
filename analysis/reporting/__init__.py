"""Tables, HTML reports and console output."""
