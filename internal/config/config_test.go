package config

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	path   = "/etc/hutch/hutch.toml"
	sample = `listen = "127.0.0.1:1" # café
insecure_http = true
insecure_registry = ["a", "b,c"]
runtime_alias = { fc = "qemu" }

[network]
ca_file = "ca.pem"
profiles."py.pi" = ["pypi.example:443"]

[network.proxy]
url = "socks5://me:hunter2@proxy.example:1080"
`
)

var schema = Schema{
	"listen": Text, "data_listen": Text, "url": Text, "insecure_http": Bool, "memory_budget": Whole, "overcommit": Number,
	"linger": TextOrNumber, "insecure_registry": List, "runtime_alias": Pairs,
}

func TestAFileFromWindowsMeansTheSame(t *testing.T) {
	want, err := Parse(path, []byte(sample), schema)
	if err != nil || len(want.Values) != 4 || want.Network.CAFile != "/etc/hutch/ca.pem" || want.Network.Proxy.Host != "proxy.example:1080" {
		t.Fatalf("got %+v, %v", want, err)
	}
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, text := range []string{crlf, "\ufeff" + crlf, wide, strings.TrimSpace(sample)} {
		if got, err := Parse(path, []byte(text), schema); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

var malformed = map[string]string{
	"\nlistne = ''":                         "line 2: listne: there is no such setting; the nearest is listen",
	"data-listen = ''":                      "the nearest is data_listen",
	"LISTEN = ''":                           "the nearest is listen",
	"[netvork]":                             "line 1: netvork: there is no such setting; the nearest is network",
	"[ceiling]":                             "the nearest is network.ceiling",
	"[network.ceiling]\n\nalow = []":        "line 3: network.ceiling.alow: there is no such setting; the nearest is network.ceiling.allow",
	"[network]\nlisten = ''":                "line 2: network.listen: there is no such setting; the nearest is listen, which belongs above",
	"[network.proxy]\nurk = 'hunter2'":      "the nearest is network.proxy.url",
	"\nnetwork = { proxy = { x = 1 } }":     "line 2: network.proxy.x: ",
	"'network.open' = []":                   "no such setting",
	"listen = 8080":                         "line 1: listen: must be text in quotes",
	"\ninsecure_http = 'true'":              "line 2: insecure_http: must be true or false",
	"memory_budget = 1.5":                   "must be a whole number",
	"overcommit = '2'":                      "must be a number",
	"linger = 10:00:00":                     "must be text in quotes, or a number",
	"insecure_registry = 'a'":               "must be a list",
	"insecure_registry = [1]":               "must be a list",
	"runtime_alias = { fc = 1 }":            "must be a table such as",
	"[[network]]":                           "line 1: network: must be a table",
	"[network.profiles]\nnpm = 'a'":         "line 2: network.profiles.npm: must be a list",
	"[network.limits]\nconnections = 0":     "line 2: network.limits.connections: must be at least 1",
	"[network]\nopen = ['10.0.0.1', 'db']":  "line 2: network.open[1]: only an address",
	"\nnetwork.proxy.url = 'ftp://hunter2'": "line 2: network.proxy.url: must be",
	"url = http://me:hunter2@a":             "line 1: ",
	"listen = ''\nlisten = ''":              "line 2: ",
	"\nlisten = [":                          "line 2: ",
	"\nlisten = '\xe9'":                     "line 2: ",
	"a = 1\nlisten = 2":                     "\n" + path + ", line 2: listen",
}

func TestAMistakeIsPlacedAndItsValueIsNotShown(t *testing.T) {
	for text, want := range malformed {
		_, err := Parse(path, []byte(text), schema)
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestOnlyASmallFileIsRead(t *testing.T) {
	for path, want := range map[string]string{"/dev/zero": "more than", t.TempDir(): "is a directory"} {
		if _, err := Read(path, schema); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestTheExampleHasEachKeyOfTheNetwork(t *testing.T) {
	text, err := os.ReadFile("../../packaging/hutch.toml")
	if err != nil {
		t.Fatal(err)
	}
	_, network, _ := strings.Cut(string(text), "\n[network]")
	uncommented := strings.ReplaceAll(strings.ReplaceAll("[network]"+network, "\n# ", "\n## "), "\n#", "\n")
	example, err := Parse(path, []byte(uncommented), nil)
	defaults, _ := Parse(path, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for key := range withNetwork(nil) {
		if example.lines[key] == 0 {
			t.Errorf("the example lacks %s", key)
		}
	}
	// A ceiling has no value that means the same as leaving it out.
	example, err = Parse(path, []byte(strings.Replace(uncommented, "\nallow = ", "\n# ", 1)), nil)
	if err != nil || !reflect.DeepEqual(example.Network, defaults.Network) {
		t.Errorf("got  %+v, %v\nwant %+v", example.Network, err, defaults.Network)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for text := range malformed {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse(path, []byte(text), schema)
		if err != nil {
			if !strings.HasPrefix(err.Error(), path) {
				t.Errorf("%v names no file", err)
			}
			return
		}
		for key, value := range file.Values {
			if !schema[key].admits(value) || file.lines[key] == 0 {
				t.Errorf("took %s = %v, from line %d", key, value, file.lines[key])
			}
		}
	})
}
