package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/oci"
)

// defaultImages are what the SDKs send for a user who has named none, so they are no reason to contact a registry.
var defaultImages = []string{"e2bdev/base", "e2bdev/base:latest"}

// readyHelpers are the programs of the SDKs' readiness commands, by how those begin. E2B installs them in every image.
var readyHelpers = map[string]string{`[ -n "$(ss `: "ss", "ss ": "ss", "curl ": "curl", "pgrep ": "pgrep"}

type buildStart struct {
	FromImage         string          `json:"fromImage"`
	FromTemplate      string          `json:"fromTemplate"`
	FromImageRegistry json.RawMessage `json:"fromImageRegistry"`
	Force             bool            `json:"force"`
	StartCmd          string          `json:"startCmd"`
	ReadyCmd          string          `json:"readyCmd"`
	Steps             []buildStep     `json:"steps"`
}

type buildStep struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	Force     bool     `json:"force"`
	FilesHash string   `json:"filesHash"`
	// The client has acted on these by now.
	ForceUpload     bool `json:"forceUpload"`
	ResolveSymlinks bool `json:"resolveSymlinks"`
	Gzip            bool `json:"gzip"`
}

func (b buildStart) request() (r control.RecipeRequest, err error) {
	r.NoCache, r.Start, r.Ready = b.Force, b.StartCmd, b.ReadyCmd
	switch {
	case b.FromImage != "" && b.FromTemplate != "":
		return r, errs.Field("fromImage", "cannot be given with fromTemplate")
	case isSnapshotReference(b.FromTemplate):
		return r, errs.Field("fromTemplate", "hutch does not support building on a snapshot: save it as a template first")
	case b.FromImage == "" || slices.Contains(defaultImages, b.FromImage):
		r.Base = cmp.Or(b.FromTemplate, apiv1.DefaultTemplate)
	default:
		r.Base, r.FromImage = b.FromImage, true
	}
	if r.Credentials, err = registryCredentials(b.FromImageRegistry); err != nil {
		return r, err
	}
	for i, step := range b.Steps {
		action, err := step.action()
		if err != nil {
			return r, errs.Field(fmt.Sprintf("steps[%d]", i), "%w", err)
		}
		r.Steps = append(r.Steps, build.Step{Action: action, NoCache: step.Force})
	}
	// Otherwise the build would wait ten minutes for a check that cannot succeed. This step's number is the readiness command's.
	for start, program := range readyHelpers {
		if strings.HasPrefix(b.ReadyCmd, start) {
			line := fmt.Sprintf(`command -v %[1]s >/dev/null || { echo "the ready command needs %[1]s: install it in a step"; exit 127; }`, program)
			r.Steps = append(r.Steps, build.Step{Action: build.RunStep{Line: line}})
		}
	}
	return r, nil
}

func registryCredentials(sent json.RawMessage) (*oci.Credentials, error) {
	var registry *struct{ Type, Username, Password string }
	switch {
	case len(sent) > 0 && json.Unmarshal(sent, &registry) != nil:
		return nil, errs.Field("fromImageRegistry", "must have a type, a username and a password")
	case registry == nil:
		return nil, nil
	case registry.Type != "registry":
		return nil, errs.Field("fromImageRegistry", "hutch does not support the type %.40q: give a user name and a password", registry.Type)
	}
	return &oci.Credentials{Username: registry.Username, Password: registry.Password}, nil
}

func (s buildStep) action() (build.Action, error) {
	count, args := len(s.Args), append(slices.Clone(s.Args), "", "", "", "")
	switch kind := strings.ToUpper(s.Type); {
	case kind == "RUN" && count <= 2:
		return build.RunStep{Line: args[0], User: args[1]}, nil
	case kind == "WORKDIR" && count == 1:
		return build.WorkDirStep(args[0]), nil
	case kind == "USER" && count == 1:
		return build.UserStep(args[0]), nil
	case kind == "ENV" && count%2 == 0:
		var variables build.EnvStep
		for pair := range slices.Chunk(s.Args, 2) {
			variables = append(variables, build.Variable{Name: pair[0], Value: pair[1]})
		}
		return variables, nil
	case kind == "COPY" && count <= 4:
		step := build.CopyStep{Upload: s.FilesHash, Source: args[0], Dest: args[1], Owner: args[2]}
		if mode, err := strconv.ParseUint(args[3], 8, 12); err == nil {
			step.Mode = new(int64(mode))
		} else if args[3] != "" {
			return nil, fmt.Errorf("the mode %.40q is not octal, up to 7777", args[3])
		}
		return step, nil
	}
	return nil, fmt.Errorf("hutch does not support a step %.40q with %d arguments", s.Type, count)
}
