package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const whereInACluster = "in a cluster it has to run on a node's machine, as root, with a replica's --url and that node's --data"

// findNode returns the name of the cluster's node whose folder Data is, or none for a server that is one machine.
func (t Target) findNode(ctx context.Context) (name string, _ error) {
	path := t.Data.NodeIdentity()
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		// Another token than the admin's is refused the list, and skips the checks that need the host.
		for _, err := range t.API.Nodes(ctx) {
			if err == nil {
				return "", fmt.Errorf("%s is no node's data folder: %s", t.Data, whereInACluster)
			}
		}
		return "", nil
	} else if err != nil {
		return "", err
	}
	var identity struct{ ID, Name string }
	if err := json.Unmarshal(text, &identity); err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	node, err := t.API.Node(ctx, identity.ID)
	switch code := refusal(err).Code; {
	case code == apiv1.CodeForbidden:
		return identity.Name, nil
	case code == apiv1.CodeNotFound || code == apiv1.CodeConflict:
		return "", fmt.Errorf("%s belongs to the node %q, which this server does not have", t.Data, identity.Name)
	case err == nil && node.State != apiv1.NodeReady:
		return "", fmt.Errorf("the node %q is %s, and takes no sandbox", node.Name, node.State)
	}
	return node.Name, err
}

// nodeSelector keeps the sandboxes where the checks can see their host.
func (t Target) nodeSelector() map[string]string {
	if t.node == "" {
		return nil
	}
	return map[string]string{"node": t.node}
}
