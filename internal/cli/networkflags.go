package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"

	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
)

var networkFlagNames = []string{"network", "allow", "deny", "profile", "secret", "network-policy"}

// networkFlags make a policy.
type networkFlags struct {
	flags                          *pflag.FlagSet
	mode, file                     string
	allow, deny, profiles, secrets []string
}

func addNetworkFlags(flags *pflag.FlagSet) *networkFlags {
	f := &networkFlags{flags: flags}
	flags.StringVar(&f.mode, "network", "", "what to allow where no rule matches: none (the default), all, or learn, which is all and prints the rules needed")
	flags.StringArrayVar(&f.allow, "allow", nil, "a `HOST[:PORT]` to allow: a name, *.name, an address or a CIDR")
	flags.StringArrayVar(&f.deny, "deny", nil, "a `HOST[:PORT]` to deny, whatever allows it")
	flags.StringSliceVar(&f.profiles, "profile", nil, "the `NAME` of one of the operator's allow lists")
	flags.StringArrayVar(&f.secrets, "secret", nil, "allow a host, and send it a secret in place of $NAME: `NAME@HOST[:PORT][/PATH]`")
	flags.StringVar(&f.file, "network-policy", "", "a policy in a JSON `FILE`, to which the other flags add")
	return f
}

// policy is nil if no flag was given.
func (f *networkFlags) policy() (*apiv1.NetworkPolicy, error) {
	if !slices.ContainsFunc(networkFlagNames, f.flags.Changed) {
		return nil, nil
	}
	policy := &apiv1.NetworkPolicy{}
	if f.flags.Changed("network-policy") {
		if err := readPolicy(f.file, policy); err != nil {
			return nil, fmt.Errorf("--network-policy: %w", err)
		}
	}
	e := &policy.Egress
	action, err := egress.ParseMode(f.mode)
	if err != nil && f.flags.Changed("network") {
		return nil, fmt.Errorf("--network: %w; to allow one host, give --allow", err)
	}
	e.DefaultAction, e.Profiles = cmp.Or(action, e.DefaultAction), append(e.Profiles, f.profiles...)
	err = errors.Join(inFlag("--allow", egress.AddRules(&e.Allow, f.allow...)), inFlag("--deny", egress.AddRules(&e.Deny, f.deny...)))
	for _, text := range f.secrets {
		err = errors.Join(err, inFlag("--secret", egress.AddSecret(policy, text)))
	}
	return policy, err
}

func readPolicy(path string, into *apiv1.NetworkPolicy) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(into); err == nil && decoder.More() {
		err = errors.New("it goes on after its first value")
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s has a JSON %s in the wrong place", cmp.Or(mismatch.Field, "it"), mismatch.Value)
		if mismatch.Type == reflect.TypeFor[apiv1.Destination]() {
			err = fmt.Errorf(`each rule in %s must be an object such as {"domain": "example.com", "ports": [443]}`, mismatch.Field)
		}
	} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	} else if errors.Is(err, io.EOF) {
		err = errors.New("it is empty")
	}
	if err != nil {
		return fmt.Errorf("%s is not a policy in JSON and UTF-8: %w", path, err)
	}
	return nil
}

// inFlag is nil if err is.
func inFlag(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
