"""Find the sources, name their outputs, and list the jobs that are due. No array library is imported here."""
