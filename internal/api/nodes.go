package api

import (
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const nodePath = "/nodes/{node}"

var nodeRoutes = []route{
	manage(http.MethodGet, "/nodes", "listNodes", "List a cluster's nodes, in the order of their joining. One machine has none.",
		apiv1.ScopeAdmin, paged, http.StatusOK, listNodes),
	manage(http.MethodGet, nodePath, "getNode", "Describe the node with that ID or name.",
		apiv1.ScopeAdmin, 0, http.StatusOK, getNode),
	manage(http.MethodPost, nodePath+":drain", "drainNode", "Begin to move a node's sandboxes to others, and give it no new ones.",
		apiv1.ScopeAdmin, 0, http.StatusOK, setDraining(true)),
	manage(http.MethodPost, nodePath+":undrain", "undrainNode", "Let a node take sandboxes again.",
		apiv1.ScopeAdmin, 0, http.StatusOK, setDraining(false)),
	manage(http.MethodDelete, nodePath, "deleteNode", "Remove a node that is lost or has no sandbox, and end its certificate.",
		apiv1.ScopeAdmin, 0, http.StatusOK, deleteNode),
	manage(http.MethodPost, "/node-tokens", "createNodeToken", "Mint a token with which any number of nodes may join until it expires.",
		apiv1.ScopeAdmin, strict, http.StatusCreated, createNodeToken),
}

func listNodes(c *call, _ none) (apiv1.Page[apiv1.Node], error) {
	return list(c,
		func(after string, limit int) ([]apiv1.Node, bool, error) { return c.Control.Nodes(c.ctx, after, limit) },
		func(n apiv1.Node) (string, apiv1.Node) { return n.ID, presentNode(n) })
}

func getNode(c *call, _ none) (apiv1.Node, error) {
	node, err := c.Control.Node(c.ctx, c.parameters["node"])
	return presentNode(node), err
}

func setDraining(draining bool) func(*call, none) (apiv1.Node, error) {
	return func(c *call, _ none) (apiv1.Node, error) {
		node, err := c.Control.DrainNode(c.ctx, c.parameters["node"], draining)
		return presentNode(node), err
	}
}

func deleteNode(c *call, _ none) (apiv1.Node, error) {
	node, err := c.Control.RemoveNode(c.ctx, c.parameters["node"])
	return presentNode(node), err
}

func createNodeToken(c *call, r apiv1.CreateNodeTokenRequest) (apiv1.NodeToken, error) {
	return c.Control.CreateNodeToken(c.ctx, time.Duration(r.ExpiresIn))
}

// presentNode leaves no null where the document promises a map or a list.
func presentNode(n apiv1.Node) apiv1.Node {
	if n.Labels == nil {
		n.Labels = map[string]string{}
	}
	if n.Runtimes == nil {
		n.Runtimes = []apiv1.NodeRuntime{}
	}
	return n
}
