package dockerfile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

var (
	gitSource = regexp.MustCompile(`^(git|ssh)://|^[\w.-]+@[\w.-]+:|^https?://.*\.git(#.*)?$`)
	urlSource = regexp.MustCompile(`(?i)^[a-z][a-z0-9+.-]*://`)
)

// labsFlags are of BuildKit's experimental channel, which its parser here would call unknown.
var labsFlags = map[string]string{
	"RUN --security": "drop it, since root has every privilege within its sandbox",
	"RUN --device":   "a sandbox has none of the host's devices",
	"COPY --parents": "copy each folder to its place",
}

func checkFlags(instruction string, flags []string) error {
	for _, flag := range flags {
		name, _, _ := strings.Cut(strings.ToUpper(instruction)+" "+flag, "=")
		if advice, refused := labsFlags[name]; refused {
			return invalid("%s is not supported: %s", name, advice)
		}
	}
	return nil
}

// checkSupport refuses what hutch does not do.
func checkSupport(command any) error {
	switch c := command.(type) {
	case *instructions.RunCommand:
		switch {
		case slices.Contains(c.FlagsUsed, "mount"):
			return invalid("RUN --mount is not supported: drop a cache mount, and COPY what the step reads")
		case instructions.GetNetwork(c) == instructions.NetworkHost:
			return invalid("RUN --network=host is not supported: drop it, and give the build --allow or --network")
		}
	case *instructions.CopyCommand:
		return checkSources("COPY", c.SourcePaths)
	case *instructions.AddCommand:
		if err := checkSources("ADD", c.SourcePaths); err != nil {
			return err
		} else if c.Checksum != "" {
			return invalid("ADD --checksum is not supported: it is for URLs, which a build does not fetch")
		} else if c.KeepGitDir != nil {
			return invalid("ADD --keep-git-dir is not supported: it is for git repositories, which a build does not fetch")
		}
	}
	return nil
}

func checkSources(instruction string, sources []string) error {
	if slices.ContainsFunc(sources, gitSource.MatchString) {
		return invalid("%s of a git repository is not supported: clone it into the context, and COPY that", instruction)
	} else if slices.ContainsFunc(sources, urlSource.MatchString) {
		return invalid("%s of a URL is not supported: download it into the context, and COPY that", instruction)
	}
	return nil
}
