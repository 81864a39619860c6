package msgr

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An EntityType says what kind of daemon a messenger belongs to. The values are
// Ceph's; a system of your own may give them any meaning, and use others.
type EntityType uint8

// Ceph's entity types.
const (
	EntityMon    EntityType = 1
	EntityMDS    EntityType = 2
	EntityOSD    EntityType = 4
	EntityClient EntityType = 8
	EntityMgr    EntityType = 16
)

// String returns Ceph's word for the type, such as "osd".
func (t EntityType) String() string { return wire.EntityType(t).String() }

// A Name is what a messenger calls itself, such as osd.3. It is a claim; the
// name that authentication has verified is [Peer.Identity].
type Name struct {
	Type EntityType
	ID   int64
}

// Mon returns the name mon.id.
func Mon(id int64) Name { return Name{EntityMon, id} }

// OSD returns the name osd.id.
func OSD(id int64) Name { return Name{EntityOSD, id} }

// Client returns the name client.id.
func Client(id int64) Name { return Name{EntityClient, id} }

// String returns the name as Ceph writes it. A negative ID, which Ceph uses for
// one not yet assigned, is a question mark.
func (n Name) String() string {
	if n.ID < 0 {
		return n.Type.String() + ".?"
	}
	return fmt.Sprintf("%s.%d", n.Type, n.ID)
}

// MarshalText returns the same as String.
func (n Name) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText undoes MarshalText.
func (n *Name) UnmarshalText(text []byte) error {
	word, number, _ := strings.Cut(string(text), ".")
	id, err := strconv.ParseInt(number, 10, 64)
	if number == "?" {
		id, err = -1, nil
	}
	t, known := parseEnum[EntityType](word)
	if err != nil || !known {
		return fmt.Errorf("msgr: %q is not a name such as osd.3", text)
	}
	*n = Name{t, id}
	return nil
}
