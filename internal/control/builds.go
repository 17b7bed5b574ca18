package control

// buildState is what Control keeps in memory about builds.
type buildState struct{}
