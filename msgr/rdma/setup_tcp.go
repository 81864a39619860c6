package rdma

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A tcpSetup sets sockets up over TCP. Its handshake opens with one record each way. If
// either lacks our mark, it goes on as Ceph's does:
//
//	dialler                        listener
//	record                 -->
//	                       <--     record, once connected
//	record, once connected -->
//
// Between two of our own, the dialler then offers each transport that it may use,
// best first, until one carries data:
//
//	offer                  -->
//	                       <--     offer of the same provider, or a refusal
//	greeting               ==>                       (on the queue pair)
//	                       <==     greeting
//	commit, or next offer  -->
//
// An offer of TCP that is taken turns the connection into the socket. Otherwise it
// stays open and silent, as the socket's tether.
type tcpSetup struct {
	network *Network
	tcp     msgr.Network
	// probeTime is how long a queue pair has to carry the greetings, if there is
	// another transport to try. It gets at most a third of the time that is left.
	probeTime time.Duration
}

func newTCPSetup(n *Network) (setup, error) {
	tcp, err := n.config.TCP.Open(n.host)
	return &tcpSetup{network: n, tcp: tcp, probeTime: 3 * time.Second}, err
}

func (t *tcpSetup) Close() error { return t.tcp.Close() }

// plainTCP is the last transport, for stacks with Fallback.
const plainTCP Provider = "tcp"

// transports returns what the settings allow, best first.
func (s *Stack) transports() []Provider {
	transports := []Provider{s.Provider}
	if s.Provider == Auto {
		transports = []Provider{Verbs, SHM}
	}
	if s.Fallback {
		transports = append(transports, plainTCP)
	}
	return transports
}

// A message is a step of the handshake between two of our own. It is sent as a
// 2-byte length and JSON, so that a later version can add to it.
type message struct {
	Provider Provider `json:"provider,omitempty"`
	// Record names the queue pair, in the text of a record.
	Record string `json:"record,omitempty"`
	MTU    int    `json:"mtu,omitempty"`
	Terms  terms  `json:"terms,omitzero"`
	// Why, in an offer, says why the better transports were not used.
	Why string `json:"why,omitempty"`
	// Loop numbers the listener's loops from 1. The listener says which has the
	// socket, and the dialler which it would like. See hints.
	Loop int `json:"loop,omitempty"`

	Refusal string `json:"refusal,omitempty"`
	Commit  bool   `json:"commit,omitempty"`
}

const (
	maxMessage = 8 << 10
	maxReason  = 600
)

func (m message) encode() []byte {
	m.Why, m.Refusal = plainText(m.Why), plainText(m.Refusal)
	body, _ := json.Marshal(m) // Nothing in it can fail to encode.
	return append(le.AppendUint16(nil, uint16(len(body))), body...)
}

func parseMessage(body []byte) (m message, err error) {
	if err := json.Unmarshal(body, &m); err != nil {
		return m, fmt.Errorf("the peer's set-up message is malformed: %w", err)
	}
	m.Why, m.Refusal = plainText(m.Why), plainText(m.Refusal)
	return m, nil
}

// plainText bounds a reason, and keeps it from steering a terminal or a log.
func plainText(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ToValidUTF8(s[:min(len(s), maxReason)], ""))
}

// offerOf describes a candidate to the peer.
func offerOf(p Provider, local localEnd) message {
	text := record{Endpoint: local.Endpoint}.encode()[:recordText]
	return message{Provider: p, Record: string(text), MTU: local.mtu, Terms: local.terms}
}

// endpoint checks an offer, and returns its queue pair.
func (m message) endpoint() (verbs.Endpoint, error) {
	peer, err := parseRecord([]byte(m.Record))
	return peer.Endpoint, cmp.Or(err, m.Terms.check(), checkMTU(m.MTU))
}

func checkMTU(mtu int) error {
	if !slices.Contains([]int{256, 512, 1024, 2048, 4096}, mtu) {
		return fmt.Errorf("the peer's MTU, %d, is not one that RDMA has", mtu)
	}
	return nil
}

// A tcpTether watches the connection that a socket was set up over.
type tcpTether struct {
	msgr.ConnectedSocket
	socket *socket
}

func (t tcpTether) Connected(error) {}
func (t tcpTether) Writable()       {}

func (t tcpTether) Readable() {
	_, err := t.Read(make([]byte, 1))
	if !errors.Is(err, msgr.ErrWouldBlock) {
		t.socket.untethered(cmp.Or(err, errors.New("it wrote to the set-up connection")))
	}
}

// fallenBack is a TCP socket that stands in for a queue pair.
type fallenBack struct {
	msgr.ConnectedSocket
	why string
}

// borrowingFallenBack is for a TCP socket that is a [msgr.Borrower].
type borrowingFallenBack struct {
	fallenBack
	msgr.Borrower
}

func (w *worker) fallBack(tcp msgr.ConnectedSocket, why string) msgr.ConnectedSocket {
	w.network.fallbacks.Add(1)
	f := fallenBack{tcp, why}
	if borrower, ok := tcp.(msgr.Borrower); ok {
		return borrowingFallenBack{f, borrower}
	}
	return f
}

func (f fallenBack) Info() msgr.SocketInfo {
	info := f.ConnectedSocket.Info()
	info.Fallback = f.why
	return info
}
