package node

// BuildFolder is where builds on this host keep their cache.
func (n *Node) BuildFolder() string { return n.data.Builds() }
