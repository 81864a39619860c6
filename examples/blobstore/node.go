package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
)

const (
	typeRaft   msgr.MessageType = iota + 1 // Data is a raft message.
	typePut                                // Data is a blob.
	typeGet                                // Front is an ID; the reply's Front is too if it exists, and Data is its blob.
	typeLeader                             // The reply's Front is the leader's number.
)

const (
	maxBlob = 16 << 20
	tick    = 50 * time.Millisecond
	// patience bounds one request to one node, after which the client tries another.
	patience = 10 * time.Second
)

// A node is one of the store's replicas.
type node struct {
	peers     []string // node n listens at peers[n-1]
	log       zerolog.Logger
	disk      *disk
	raft      raft.Node
	messenger *msgr.Messenger
	reads     sync.Map // a read's token to the *atomic.Uint64 for its index

	mu       sync.Mutex
	leader   uint64
	progress chan struct{} // closed and replaced whenever the state has changed
}

// runNode serves as node id until ctx ends.
func runNode(ctx context.Context, o options, id uint64) (err error) {
	n := &node{peers: o.peers, progress: make(chan struct{})}
	n.log = zerolog.New(zerolog.ConsoleWriter{Out: os.Stderr, NoColor: true, TimeFormat: time.TimeOnly}).
		Level(zerolog.InfoLevel).With().Timestamp().Uint64("node", id).Logger()
	base := filepath.Join(o.dir, fmt.Sprint("node", id))
	if n.disk, err = openDisk(base+".db", len(o.peers)); err != nil {
		return fmt.Errorf("open %s.db: %w", base, err)
	}
	defer n.disk.db.Close()

	n.raft = raft.RestartNode(&raft.Config{
		ID: id, Storage: n.disk, Applied: n.disk.applied(),
		HeartbeatTick: 2, ElectionTick: 20, PreVote: true, CheckQuorum: true,
		MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 64, MaxInflightBytes: maxBlob, MaxUncommittedEntriesSize: 4 * maxBlob,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	defer n.raft.Stop()

	var mux msgr.Mux
	mux.HandleFunc(typeRaft, n.step)
	mux.HandleFunc(typePut, n.put)
	mux.HandleFunc(typeGet, n.get)
	mux.HandleFunc(typeLeader, n.nameLeader)
	// Raft repairs its own losses, so the default, lossy conns are enough.
	n.messenger, err = msgr.New(o.stack, msgr.Config{Name: msgr.OSD(int64(id)), Insecure: o.insecure, Dispatcher: &mux, MaxMessageSize: 2 * maxBlob, Logger: n.log})
	if err != nil {
		return err
	}
	defer n.messenger.Close()
	if _, err := n.messenger.Listen(o.peers[id-1]); err != nil {
		return err
	}
	if socket, err := admin.Listen(base+".asok", n.messenger); err != nil {
		n.log.Warn().Err(err).Msg("no admin socket")
	} else {
		defer socket.Close()
	}
	return n.drive(ctx)
}

// drive is raft's loop: nothing is sent or acknowledged before it is on disk.
func (n *node) drive(ctx context.Context) error {
	ticks := time.Tick(tick)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
			n.raft.Tick()
		case ready := <-n.raft.Ready():
			if err := n.disk.save(ready); err != nil {
				return err
			}
			for _, message := range ready.Messages {
				if n.send(message) != nil {
					n.raft.ReportUnreachable(message.GetTo())
				}
			}
			n.announce(ready)
			n.raft.Advance()
		}
	}
}

// send never waits, since one slow peer must not hold up the others.
func (n *node) send(message *raftpb.Message) error {
	data, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	conn, err := n.messenger.Connect(n.peers[message.GetTo()-1])
	if err != nil {
		return err
	}
	return conn.TrySend(&msgr.Message{Type: typeRaft, Data: data})
}

func (n *node) announce(ready raft.Ready) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, read := range ready.ReadStates {
		if index, ok := n.reads.Load(string(read.RequestCtx)); ok {
			index.(*atomic.Uint64).Store(read.Index)
		}
	}
	if ready.SoftState != nil && ready.Lead != n.leader {
		n.leader = ready.Lead
		n.log.Info().Uint64("leader", n.leader).Msg("the leader has changed")
	}
	close(n.progress)
	n.progress = make(chan struct{})
}

// until waits for done. It calls ask once for each leader, since a request dies
// with the leader that had it.
func (n *node) until(ctx context.Context, done func() bool, ask func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for asked := raft.None; ; {
		n.mu.Lock()
		leader, progress := n.leader, n.progress
		n.mu.Unlock()
		if done() {
			return nil
		}
		if leader != asked && leader != raft.None {
			if err := ask(ctx); err != nil {
				return err
			}
		}
		asked = leader
		select {
		case <-progress:
		case <-ctx.Done():
			return fmt.Errorf("no quorum: %w", ctx.Err())
		}
	}
}

func (n *node) step(ctx context.Context, m *msgr.Message) error {
	var message raftpb.Message
	if err := proto.Unmarshal(m.Data, &message); err != nil {
		return err
	}
	if from := message.GetFrom(); from < 1 || from > uint64(len(n.peers)) {
		return fmt.Errorf("there is no node %d", from)
	}
	// A forwarded put waits for a leader, and the votes for one may be queued
	// behind it. Raft expects messages to be dropped now and then.
	ctx, cancel := context.WithTimeout(ctx, tick)
	defer cancel()
	_ = n.raft.Step(ctx, &message)
	return nil
}

// put replies once a majority has the blob on disk.
func (n *node) put(ctx context.Context, m *msgr.Message) error {
	if len(m.Data) > maxBlob {
		return errTooLarge
	}
	id := blobID(sha256.Sum256(m.Data))
	err := n.until(ctx,
		func() bool { return n.disk.has(id) },
		func(ctx context.Context) error { return n.raft.Propose(ctx, append(id[:], m.Data...)) })
	if err != nil {
		return err
	}
	return m.Reply(ctx, &msgr.Message{Type: typePut})
}

// get says that a blob does not exist only when it has caught up with the leader.
func (n *node) get(ctx context.Context, m *msgr.Message) error {
	if len(m.Front) != sha256.Size {
		return errors.New("that is not the ID of a blob")
	}
	id, token, index := blobID(m.Front), rand.Text(), new(atomic.Uint64)
	n.reads.Store(token, index)
	defer n.reads.Delete(token)
	err := n.until(ctx,
		func() bool { return n.disk.has(id) || index.Load() != 0 && n.disk.applied() >= index.Load() },
		func(ctx context.Context) error { return n.raft.ReadIndex(ctx, []byte(token)) })
	if err != nil {
		return err
	}
	reply := &msgr.Message{Type: typeGet}
	if n.disk.has(id) {
		reply.Front, reply.Data = id[:], n.disk.blob(id)
	}
	return m.Reply(ctx, reply)
}

func (n *node) nameLeader(ctx context.Context, m *msgr.Message) error {
	leader := n.raft.Status().Lead
	if leader == raft.None {
		return errors.New("there is no leader")
	}
	return m.Reply(ctx, &msgr.Message{Type: typeLeader, Front: strconv.AppendUint(nil, leader, 10)})
}
