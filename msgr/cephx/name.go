package cephx

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A service is an entity type as cephx encodes it. The values combine as a mask.
type service uint32

const (
	serviceMon    = service(msgr.EntityMon)
	serviceMDS    = service(msgr.EntityMDS)
	serviceOSD    = service(msgr.EntityOSD)
	serviceClient = service(msgr.EntityClient)
	serviceMgr    = service(msgr.EntityMgr)
	serviceAuth   = service(32)

	maxIDLength = 255
)

var serviceNames = map[service]string{
	serviceMon: "mon", serviceMDS: "mds", serviceOSD: "osd", serviceClient: "client", serviceMgr: "mgr", serviceAuth: "auth",
}

var errNameType = errors.New("a name is TYPE.ID, such as client.admin, where TYPE is client, osd, mon, mds or mgr")

// An entityName is a name such as client.admin. The monitors share the empty id.
type entityName struct {
	service service
	id      string
}

func parseName(text string) (entityName, error) {
	for service, word := range serviceNames {
		if id, ok := strings.CutPrefix(text, word+"."); ok {
			n := entityName{service, id}
			return n, n.check()
		}
	}
	return entityName{}, errNameType
}

// check accepts only names that are safe in a log and survive a keyring.
func (n entityName) check() error {
	unfit := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(`[]#;\`, r) }
	switch {
	case serviceNames[n.service] == "":
		return errNameType
	case len(n.id) > maxIDLength:
		return fmt.Errorf("a name's id has at most %d bytes", maxIDLength)
	case !utf8.ValidString(n.id) || strings.ContainsFunc(n.id, unfit) || strings.TrimSpace(n.id) != n.id:
		return errors.New(`a name's id is printable UTF-8, with none of []#;\ and no space at either end`)
	}
	return nil
}

func (n entityName) String() string { return serviceNames[n.service] + "." + n.id }
