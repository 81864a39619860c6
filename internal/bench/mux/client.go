package mux

import (
	"context"
	"net"
	"sync"
)

// A Client makes calls on one conn, from any number of goroutines.
type Client struct {
	link *link

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *Buffer
	err     error // Why the conn ended.
}

var mailboxes = sync.Pool{New: func() any { return make(chan *Buffer, 1) }}

// NewClient returns a client on conn. Its calls make progress while Run runs.
func NewClient(conn net.Conn, checksum bool) *Client {
	return &Client{link: newLink(conn, checksum), waiting: map[uint64]chan *Buffer{}}
}

// Run carries calls until the conn fails or is closed, and then fails those that wait.
func (c *Client) Run() {
	err := c.link.run(func(id uint64, reply *Buffer) {
		if mailbox := c.forget(id); mailbox != nil {
			mailbox <- reply
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, mailbox := range c.waiting {
		close(mailbox)
	}
	c.waiting, c.err = nil, err
}

// Call returns the reply to request. After an error, request may still be read.
func (c *Client) Call(ctx context.Context, request []byte) (*Buffer, error) {
	mailbox := mailboxes.Get().(chan *Buffer)
	id, err := c.expect(mailbox)
	if err != nil {
		return nil, err
	}
	c.link.send(message{id: id, payload: request})
	select {
	case reply, ok := <-mailbox:
		if !ok {
			c.mu.Lock()
			defer c.mu.Unlock()
			return nil, c.err
		}
		mailboxes.Put(mailbox)
		return reply, nil
	case <-ctx.Done():
		c.forget(id)
		return nil, ctx.Err()
	}
}

func (c *Client) expect(mailbox chan *Buffer) (id uint64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	c.lastID++
	c.waiting[c.lastID] = mailbox
	return c.lastID, nil
}

func (c *Client) forget(id uint64) chan *Buffer {
	c.mu.Lock()
	defer c.mu.Unlock()
	mailbox := c.waiting[id]
	delete(c.waiting, id)
	return mailbox
}
