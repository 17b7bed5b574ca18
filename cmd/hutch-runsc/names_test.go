package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// TestNamesInGVisor is for a change of gVisor's version. The linker would take a name that has gone for a new variable.
func TestNamesInGVisor(t *testing.T) {
	source := func(dir string) string {
		var all []byte
		files, _ := filepath.Glob(filepath.Join(dir, "*.go"))
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, text...)
		}
		return string(all)
	}
	links := regexp.MustCompile(`(?m)^//go:linkname \w+ (\S+)\.(\w+)$`).FindAllStringSubmatch(source("."), -1)
	for _, link := range links {
		dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", link[1]).Output()
		if err != nil || !regexp.MustCompile(`(?m)^(var |\t)`+link[2]+` `).MatchString(source(strings.TrimSpace(string(dir)))) {
			t.Errorf("%s has no variable %s: %v", link[1], link[2], err)
		}
	}
	if len(links) == 0 {
		t.Error("no names were found")
	}
	boot, err := exec.Command("go", "list", "-f", "{{.Dir}}", "gvisor.dev/gvisor/runsc/boot").Output()
	if err != nil || !strings.Contains(source(strings.TrimSpace(string(boot))), `log.Infof("`+cuePlatform+`"`) {
		t.Errorf("gVisor does not log %q: %v", cuePlatform, err)
	}
	// This is the last field, so it is in its place only if the others are.
	if got := runtime.FuncForPC(reflect.ValueOf(spin.decideAndSet).Pointer()).Name(); !strings.HasSuffix(got, "systrap.sentryOffStubOff") {
		t.Errorf("spinState does not have gVisor's layout: its function is %q", got)
	}
}
