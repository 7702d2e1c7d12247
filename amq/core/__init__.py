"""The queue itself: layout, routing, delivery and receiving. Private; front ends and `Mailbox` call it."""
