// Package admin serves an admin socket for a messenger, in Ceph's protocol, so
// that both msgrctl and "ceph --admin-daemon PATH" work on the process.
//
// The socket shows counters and conns, marks conns down, sets the log level,
// steers multipath and dumps the RDMA work request log. An application adds its
// own commands with [Server.Register]. Only the user who runs the process, and
// root, may use it. Windows cannot say who a client is, so there [Listen] fails.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

const (
	// maxClients are served at once. More wait in the kernel's backlog.
	maxClients = 16
	// A client has this long to send its request, and to take its reply.
	clientTimeout = 5 * time.Second
	// commandTimeout ends the context of a command.
	commandTimeout = 30 * time.Second
	acceptPause    = 100 * time.Millisecond

	maxPath = len(syscall.RawSockaddrUnix{}.Path) - 1
)

// A Server is an open admin socket. It is safe for concurrent use.
type Server struct {
	listener net.Listener
	owner    int
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu       sync.Mutex
	commands map[string]Command
	// replaceable has the built-in commands that Register may take over.
	replaceable map[string]bool
	sets        map[string]*peers.Set
}

// Listen serves m at a Unix socket. A socket that a dead process left at path is
// replaced; anything else there is an error. Close the Server before m.
func Listen(path string, m *msgr.Messenger) (*Server, error) {
	listener, err := bind(path)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	s := &Server{listener: listener, owner: os.Geteuid(), commands: map[string]Command{}, replaceable: map[string]bool{}, sets: map[string]*peers.Set{}}
	for _, command := range s.builtIn(m) {
		s.commands[command.Prefix] = command
	}
	for _, command := range append(subject{m}.exporterCommands(), subject{m}.holdersCommand(), subject{m}.callsCommand()) {
		s.commands[command.Prefix], s.replaceable[command.Prefix] = command, true
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.accept(ctx) })
	return s, nil
}

func bind(path string) (net.Listener, error) {
	switch {
	case path == "" || strings.HasPrefix(path, "@") || strings.Contains(path, "\x00"):
		return nil, fmt.Errorf("%q is not the path of a file", path)
	case len(path) > maxPath:
		return nil, fmt.Errorf("the path %q has %d bytes, and a socket's may have %d", path, len(path), maxPath)
	}
	if isStale(path) {
		_ = os.Remove(path) // If it stays, binding says so.
	}
	return listenPrivately(path)
}

func isStale(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Close removes the socket, cancels the commands in progress and waits for them.
func (s *Server) Close() error {
	s.stop()
	err := s.listener.Close()
	s.running.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *Server) accept(ctx context.Context) {
	places := make(chan struct{}, maxClients)
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil {
			select { // Descriptors may be short for now.
			case <-time.After(acceptPause):
			case <-ctx.Done():
			}
			continue
		}
		places <- struct{}{}
		s.running.Go(func() {
			s.serve(ctx, conn.(*net.UnixConn))
			<-places
		})
	}
}

func (s *Server) serve(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	body, err := s.answer(ctx, conn)
	// A client that has gone needs no reply, and there is no one else to tell.
	_ = conn.SetWriteDeadline(time.Now().Add(clientTimeout))
	if err != nil {
		_ = asok.WriteError(conn, err)
	} else {
		_ = asok.WriteReply(conn, body)
	}
}

func (s *Server) answer(ctx context.Context, conn *net.UnixConn) ([]byte, error) {
	user, err := peerUser(conn)
	if err != nil {
		return nil, err
	}
	if err := s.admit(user); err != nil {
		return nil, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(clientTimeout))
	request, err := asok.ReadRequest(conn)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return s.run(ctx, request)
}

// admit holds even if someone has loosened the file's mode.
func (s *Server) admit(user int) error {
	if user != s.owner && user != 0 {
		return fmt.Errorf("this socket is for user %d, not %d: %w", s.owner, user, syscall.EACCES)
	}
	return nil
}

func peerUser(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var user int
	failed := raw.Control(func(fd uintptr) { user, err = peerUserOf(fd) })
	if err = errors.Join(failed, err); err != nil {
		return 0, fmt.Errorf("identify the client: %w", err)
	}
	return user, nil
}
