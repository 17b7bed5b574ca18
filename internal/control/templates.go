package control

import "context"

// TemplateOptions are the operator's settings for templates.
type TemplateOptions struct{}

// templateState is what Control keeps in memory about templates.
type templateState struct{}

// openTemplates is called once the sandboxes are recovered.
func (c *Control) openTemplates(context.Context) error { return nil }

// holdTemplates keeps templates from being removed, from resolving one until its sandbox is recorded.
func (c *Control) holdTemplates() (release func()) { return func() {} }
