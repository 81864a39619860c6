package bench

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

// A Size is the length of a payload in bytes. A *Size is a flag value.
type Size int

// Units of [Size].
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20

	// MaxSize is the largest payload, and the messenger's default limit.
	MaxSize = 256 * MiB
)

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)[\s\p{Zs}]*(?:([kmg])i?)?(?:b|bytes?)?$`)

// ParseSize reads a size such as "64", "4k", "4KiB" or "1.5 MB", in any letter
// case. Every unit is a power of 1024, as in Ceph and fio.
func ParseSize(text string) (Size, error) {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size such as 64, 4k, 4KiB or 4 MB", text)
	}
	bytes, ok := new(big.Rat).SetString(parts[1])
	if !ok {
		return 0, fmt.Errorf("size %q has too many digits", text)
	}
	unit := map[string]int64{"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}[parts[2]]
	bytes.Mul(bytes, big.NewRat(unit, 1))
	switch {
	case bytes.Cmp(big.NewRat(int64(MaxSize), 1)) > 0:
		return 0, fmt.Errorf("size %q is over the limit of %v", text, MaxSize)
	case !bytes.IsInt(), unit == 1 && strings.Contains(parts[1], "."):
		return 0, fmt.Errorf("size %q is not a whole number of bytes", text)
	}
	return Size(bytes.Num().Int64()), nil
}

// String gives s exactly, in the largest unit that divides it.
func (s Size) String() string { return bytesize.Exact(s) }

// Set is [ParseSize] for a flag.
func (s *Size) Set(text string) (err error) {
	*s, err = ParseSize(text)
	return err
}

// Type names the flag's value in help.
func (*Size) Type() string { return "size" }
