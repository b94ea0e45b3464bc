"""Text to SQL: a reply passes when it returns the rows that the reference does, on varied copies of the data too."""
