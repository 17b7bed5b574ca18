package e2b

var templateRoutes []route

func removeTemplate(c *call, reference string) error {
	_, err := c.Control.RemoveTemplate(c.ctx, reference)
	return c.done(err)
}
