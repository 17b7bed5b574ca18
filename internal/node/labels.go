package node

import (
	"regexp"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// NameLabel is the one that every node has, with its name.
const NameLabel = "node"

const maxLabels, maxLabelBytes = 32, 253

var labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)

// CheckLabels is for a node's, and for a selector.
func CheckLabels(field string, labels map[string]string) error {
	if len(labels) > maxLabels {
		return errs.Field(field, "has %d labels, and the limit is %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		for _, text := range []string{key, value} {
			if len(text) > maxLabelBytes || !labelPattern.MatchString(text) {
				return errs.Field(field, "%.64q must be 1 to %d letters, digits, dots, slashes, hyphens and underscores, with a letter or digit first", text, maxLabelBytes)
			}
		}
	}
	return nil
}
