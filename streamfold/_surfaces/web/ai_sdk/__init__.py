"""Vercel's AI SDK: its UI message stream, and the messages that `useChat` posts."""
