package version

import (
	"runtime/debug"
	"testing"
)

func TestABuildIsNamedWithAndWithoutGit(t *testing.T) {
	commit := []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: "abc123"}}
	for info, want := range map[*debug.BuildInfo][2]string{
		nil:                                      {Development, ""},
		{Main: debug.Module{Version: "(devel)"}}: {Development, ""},
		{Main: debug.Module{Version: "v1.2.3"}, Settings: commit}: {"v1.2.3", "abc123"},
	} {
		if got := describe(info); [2]string{got.Version, got.Commit} != want {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}
