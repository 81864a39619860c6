package fleet_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/dns/dnsmessage"
)

// A zone answers every look-up of this process, through no socket.
type zone struct {
	hosts sync.Map // of names to []netip.Addr
	last  atomic.Uint64
}

var names zone

func (z *zone) install() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go z.serve(server)
		return client, nil
	}}
}

// add returns a new name for the IPv4 addresses.
func (z *zone) add(ips ...string) string {
	name := fmt.Sprintf("host%d.test", z.last.Add(1))
	z.set(name, ips...)
	return name
}

func (z *zone) set(name string, ips ...string) {
	addrs := make([]netip.Addr, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.MustParseAddr(ip)
	}
	z.hosts.Store(name, addrs)
}

// serve answers one query, framed as on TCP.
func (z *zone) serve(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	var m dnsmessage.Message
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil || m.Unpack(query) != nil {
		return
	}
	z.answer(&m)
	if answer, err := m.Pack(); err == nil {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
}

func (z *zone) answer(m *dnsmessage.Message) {
	question := m.Questions[0]
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	addrs, known := z.hosts.Load(strings.TrimSuffix(question.Name.String(), "."))
	switch {
	case !known:
		m.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		for _, addr := range addrs.([]netip.Addr) {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
		}
	}
}
