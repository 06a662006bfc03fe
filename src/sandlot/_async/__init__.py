"""The SDK, on asyncio. scripts/generate makes `sandlot._sync` from all of this but `native`."""
