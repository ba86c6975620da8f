"""EXIF, XMP, IPTC and resolution, and the policy that filters them."""
