package msgr_test

import (
	"bytes"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A wiretap sits between clients and a server. It records what passes, and can
// change what the clients send.
type wiretap struct {
	addr string

	mu      sync.Mutex
	edit    func([]byte) []byte
	sockets []net.Conn
	// One entry for each socket, as sent.
	toServer, toClient []*bytes.Buffer
}

func startWiretap(t *testing.T, server string) *wiretap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	w := &wiretap{addr: listener.Addr().String()}
	var accepting, relays sync.WaitGroup
	t.Cleanup(func() { listener.Close(); accepting.Wait(); w.cut(); relays.Wait() })
	accepting.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				near.Close()
				continue
			}
			up, down := new(bytes.Buffer), new(bytes.Buffer)
			w.mu.Lock()
			w.sockets, w.toServer, w.toClient = append(w.sockets, near, far), append(w.toServer, up), append(w.toClient, down)
			w.mu.Unlock()
			relays.Go(func() { w.relay(far, near, up, true) })
			relays.Go(func() { w.relay(near, far, down, false) })
		}
	})
	return w
}

func (w *wiretap) relay(dst io.WriteCloser, src io.Reader, record *bytes.Buffer, edited bool) {
	defer dst.Close()
	for buf := make([]byte, 64<<10); ; {
		n, err := src.Read(buf)
		if err != nil {
			return
		}
		b := buf[:n]
		w.mu.Lock()
		if record.Write(b); edited && w.edit != nil {
			b = w.edit(b)
		}
		w.mu.Unlock()
		_, _ = dst.Write(b) // If it has closed, the other relay ends this one.
	}
}

// setEdit passes each piece that a client sends from now on through edit.
func (w *wiretap) setEdit(edit func([]byte) []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.edit = edit
}

// cut closes every socket, and ends the editing.
func (w *wiretap) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.sockets {
		s.Close()
	}
	w.edit = nil
}

// recordings returns what each client socket has sent, and then each server socket.
func (w *wiretap) recordings() (streams [][]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, record := range slices.Concat(w.toServer, w.toClient) {
		streams = append(streams, bytes.Clone(record.Bytes()))
	}
	return streams
}
