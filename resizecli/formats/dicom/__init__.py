"""DICOM, which is only read. Nothing but geometry and the meaning of values is ever taken from its headers."""
