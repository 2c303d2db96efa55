"""`report`: the record of a migration, for a ticket or as a page."""
