package jail

// Served is a whole file system that gVisor's gofer serves to the guest, and of which gVisor's kernel may thus have files open.
type Served struct {
	Device   uint64 `json:"device"`
	Writable bool   `json:"writable,omitempty"`
}

// Serve records those that Inspect is to accept, by where the gofer has them.
func (c *Cell) Serve(served map[string]Served) error {
	c.Served = served
	return c.record()
}

func (c *Cell) serves(device uint64) bool {
	for _, each := range c.Served {
		if each.Device == device {
			return true
		}
	}
	return false
}
