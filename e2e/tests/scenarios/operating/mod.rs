//! Installing, watching and operating the product.
