"""What each column of a training table is, so that later tables are read alike."""
