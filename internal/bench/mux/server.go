package mux

import (
	"net"
	"net/netip"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
)

// A Handler returns the reply to a request, in buf's memory if that is large enough.
// The server keeps the reply's memory for later calls. An error ends the conn.
type Handler func(request, buf []byte) (reply []byte, err error)

// A Server runs a handler for the calls of all its conns.
type Server struct {
	checksum bool
	conns    group.Group
	jobs     chan job
	workers  sync.WaitGroup
}

type job struct {
	from    *link
	id      uint64
	request *Buffer
}

// NewServer returns a server that runs up to limit handlers at once.
func NewServer(limit int, checksum bool, handle Handler) *Server {
	s := &Server{checksum: checksum, jobs: make(chan job, maxQueued)}
	for range limit {
		s.workers.Go(func() {
			for job := range s.jobs {
				job.do(handle)
			}
		})
	}
	return s
}

func (j job) do(handle Handler) {
	defer j.request.Release()
	reply := buffers.Get().(*Buffer)
	var err error
	if reply.Data, err = handle(j.request.Data, reply.Data); err != nil {
		j.from.close()
		return
	}
	j.from.send(message{j.id, reply.Data, reply})
}

// Listen starts to serve a TCP address.
func (s *Server) Listen(addr string) (netip.AddrPort, error) {
	return s.conns.Serve(addr, func(conn net.Conn) {
		l := newLink(conn, s.checksum)
		_ = l.run(func(id uint64, request *Buffer) { s.jobs <- job{l, id, request} }) // The client reports it.
	})
}

// Close ends the conns, and waits for the handlers.
func (s *Server) Close() error {
	err := s.conns.Close()
	close(s.jobs)
	s.workers.Wait()
	return err
}
