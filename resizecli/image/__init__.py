"""What a picture or volume is, apart from any file or device."""
