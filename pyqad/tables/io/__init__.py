"""Files in and files out.

`reading.TableFile` reads every format. It relies on `workbooks` and `typed_files` for those that are not plain text, on
`layout` to find the header, and on `summaries` to leave out rows of totals. `writing` writes the scores.
"""
