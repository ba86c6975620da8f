"""NRRD, MetaImage and MRC: a short header, and then one array of voxels."""
