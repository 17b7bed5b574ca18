package datadir

// Builds holds the cache of Dockerfiles' steps.
func (d Dir) Builds() string { return d.join("builds") }
