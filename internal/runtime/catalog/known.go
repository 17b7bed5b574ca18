package catalog

import "github.com/hutch-sandbox/hutch/internal/runtime"

// KnownDefault starts no probe. It returns the best runtime that may serve requests which name none, and has booted a guest.
func (c *Catalog) KnownDefault() (_ runtime.Kind, known bool) {
	for _, r := range c.candidates(c.options.Default) {
		if r.Kind().Isolation.AtLeast(runtime.Isolation(c.options.RequireIsolation)) {
			if verdict, known := c.recallOne(r); known && verdict.Works() {
				return r.Kind(), true
			}
		}
	}
	return runtime.Kind{}, false
}

// Known starts no probe. It returns the verdict on a runtime, if there is one.
func (c *Catalog) Known(kind runtime.Kind) (_ Verdict, known bool) {
	r, err := c.Of(kind)
	if err != nil {
		return Verdict{Kind: kind, Problem: err.Error()}, true
	}
	return c.recallOne(r)
}
