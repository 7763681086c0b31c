"""Tables as people keep them: files, named columns, categories and missing cells."""
