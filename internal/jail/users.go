package jail

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const (
	firstOrdinaryUser = 1000
	nobody            = 65534
)

// Users is a range of IDs, each of which serves as both user and group. It is also a flag.
type Users struct{ First, Last int }

// DefaultUsers lie above what useradd and systemd hand out to containers.
var DefaultUsers = Users{First: 1_900_000_000, Last: 1_900_999_999}

func (u Users) String() string { return fmt.Sprintf("%d-%d", u.First, u.Last) }

// Type names the flag's form.
func (Users) Type() string { return "FIRST-LAST" }

// Set parses what String returns.
func (u *Users) Set(text string) error {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, firstErr := strconv.Atoi(firstText)
	last, lastErr := strconv.Atoi(lastText)
	switch {
	case firstErr != nil || lastErr != nil || first > last:
		return fmt.Errorf("%q is not a range such as %s", text, DefaultUsers)
	case first < firstOrdinaryUser || last > math.MaxInt32 || first <= nobody+1 && last >= nobody:
		return fmt.Errorf("%s must lie between %d and %d, and leave out %d and %d", text, firstOrdinaryUser, math.MaxInt32, nobody, nobody+1)
	}
	*u = Users{first, last}
	return nil
}
